"""Which objects hold a derivative, where their memory lies, and what is saved of them."""
