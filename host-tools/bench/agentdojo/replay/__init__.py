"""Replays AgentDojo's tasks and attacks through a booted image.

docs/internals/agentdojo.md has the method and the figures.
"""
