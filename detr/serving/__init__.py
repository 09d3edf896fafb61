"""A model behind HTTP. A request passes `guard`, is read by `app` or `label_studio`, and waits for the `worker`."""
