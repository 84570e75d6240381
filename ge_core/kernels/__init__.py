"""Every built-in kernel. The engines choose among them."""
