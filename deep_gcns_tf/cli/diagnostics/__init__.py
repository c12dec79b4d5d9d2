"""The checks that `deep-gcns check` runs."""
