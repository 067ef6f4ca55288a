"""Registered models: promotion, rollback, and `models:/` references. MLflow's registry holds all of the state."""
