"""What is fitted or trained off the loop: the classifier, Bayesian evidence and the ADI search."""
