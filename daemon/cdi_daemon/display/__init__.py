"""What the viewer, reports and notebooks show alike: a cycle's images, their stretch and axes, and figures of them."""
