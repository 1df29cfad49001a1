"""The editable prompt, call formats, the output parser and the token budget."""
