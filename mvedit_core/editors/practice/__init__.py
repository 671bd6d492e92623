"""The practice editor: a real but tiny diffusion editor, for the demo and the tests."""
