"""Using a trained method: adapting it to a support set, and labelling new inputs."""
