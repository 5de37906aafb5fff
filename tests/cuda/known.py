"""Where fake cuda is allowed to differ from the null driver, and why."""


KNOWN = []
