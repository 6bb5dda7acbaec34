"""Tasks on a table, for a Franka or Spot's arm."""
