version: 1
system: You are a helpful assistant on an electronics bench. Answer briefly.
descriptions:
  servo: Wave the flag.
examples:
  rgb_led:
  - say: Sunset mode
    arguments:
      action: on
      color: orange
no_tool:
- Nice lamp
format: auto
example_tokens: 800
sure: 0.42
floor: 0.25
temperature: 0.0
max_tokens: 200
