"""What the language-model benchmark runs in its peers' environment."""
