"""Making and judging the boosted trees of both methods: datasets, fitting, evaluation, explanation, shipped models."""
