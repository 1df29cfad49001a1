"""The REST API and the MCP server, with their security checks and shared resources."""
