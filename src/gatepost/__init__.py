"""Gatepost lets an AI agent that runs anywhere call MCP tools on one named machine of yours."""
