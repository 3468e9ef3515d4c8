"""The only part that knows the hardware: vmap, blocks, devices and memory."""
