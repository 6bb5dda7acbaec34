"""The command timing of a gripper that executes one blocking command at a time, as the Franka Hand does."""

SETTLE_SECONDS = 0.1  # A command completes once the fingers have been at rest for this long.
REST_SPEED = 0.01  # m/s


class BlockingGripper:
    """Delays each command, and keeps only the newest request while one is executing.

    Attributes:
        closed: Whether the fingers are being driven closed.
    """

    def __init__(self, start_delay_seconds: float) -> None:
        self.closed = False
        self._start_delay_seconds = start_delay_seconds
        self._requested_closed = False
        self._commanded_closed = False
        self._remaining_delay_seconds = 0.0
        self._remaining_settle_seconds = 0.0

    def advance(self, requested_closed: bool | None, opening_speed: float, seconds: float) -> None:
        """Advance by `seconds`. `opening_speed` is in m/s, and a request of None keeps the previous request."""
        if requested_closed is not None:
            self._requested_closed = requested_closed
        if self._remaining_delay_seconds > 0:
            self._remaining_delay_seconds -= seconds
        elif self.closed != self._commanded_closed:
            self.closed = self._commanded_closed
            self._remaining_settle_seconds = SETTLE_SECONDS
        elif self._remaining_settle_seconds > 0:
            is_moving = abs(opening_speed) > REST_SPEED
            self._remaining_settle_seconds = SETTLE_SECONDS if is_moving else self._remaining_settle_seconds - seconds
        elif self._requested_closed != self._commanded_closed:
            self._commanded_closed = self._requested_closed
            self._remaining_delay_seconds = self._start_delay_seconds
