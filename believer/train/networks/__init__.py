"""The torch modules that make up an agent."""
