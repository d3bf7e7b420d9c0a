"""The learned model, in PyTorch: trained projections and weights for the patch Gaussians, and a denoising U-Net."""
