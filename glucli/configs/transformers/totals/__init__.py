"""All the parameters of a model, FFN or not, from its config alone.

A `body` says what a type holds beside its FFNs, as a sum of `terms`, `mixers` and `tasks`.
The `tables` hold one for each type, and `count` adds up those of a config's towers.
"""
