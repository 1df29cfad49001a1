"""The agent: a conversation, and the turns in it."""

from hailo_lab.agent.agent import MAX_MESSAGE_LENGTH, Agent, validate_message

__all__ = ["MAX_MESSAGE_LENGTH", "Agent", "validate_message"]
