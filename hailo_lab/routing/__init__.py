"""Decide which calls a request asks for: retrieve tools, rerank them, fill arguments and verify each call."""
