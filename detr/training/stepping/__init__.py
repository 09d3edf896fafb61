"""One optimizer step and what feeds it. Planning times these parts, and the loop runs them."""
