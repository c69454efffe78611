"""Retraining. `rounds.py` has the steps of a round, which the other modules serve in this order:

plan      what to repeat, by the recipe, and what earlier rounds recorded
rows      files, lessons and outcomes as one dataset
holdout   which of those are new, and which can judge a version
fitting   training on some of them, with older rows weighing less
judging   whether the new version may serve
"""
