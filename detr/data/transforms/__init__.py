"""Training augmentation: small picklable steps, and the presets made of them."""
