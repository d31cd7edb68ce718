"""What agents, handlers and timers all use: staging decisions and routing commands."""
