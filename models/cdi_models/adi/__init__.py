"""The search of ADI and ASDI sequences, after ExoMILD (Bodrito et al. 2025). `search.search` is the way in.

Only `learned` needs PyTorch.
"""
