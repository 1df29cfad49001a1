# The same kit as `make install`, plus the Ollama server. From this folder: conda env create -f environment.yml
name: hailo-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - ollama=*=cpu*
  - pip
  - pip:
      - --constraint requirements/base.txt
      - --editable .
