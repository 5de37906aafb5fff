"""`torch.cuda` and cuDNN on the virtual machine."""
