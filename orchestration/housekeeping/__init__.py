"""`lmkiln store`: what takes up a store, what is needed, and removing the rest."""
