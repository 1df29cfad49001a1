"""Validate tool set files and print their sizes: `python3 -m training.check FILE...`."""

import sys
from collections import Counter
from pathlib import Path

from training.toolsets import load_toolsets


def main() -> None:
    """Check each file on the command line. Exit with the invalid lines of the first invalid file."""
    for path in map(Path, sys.argv[1:]):
        try:
            toolsets = load_toolsets(path)
        except ValueError as error:
            sys.exit(str(error))
        tools = [tool for toolset in toolsets for tool in toolset.tools.values()]
        prefixes = Counter(template.prefix for tool in tools for template in tool.templates)
        print(f"{path}: {len(toolsets)} sets, {len(tools)} tools, {dict(prefixes)}")


if __name__ == "__main__":
    main()
