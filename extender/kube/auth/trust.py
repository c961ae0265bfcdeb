"""Which certificates a TLS connection trusts."""

import ssl


def trust_as_go_does(context: ssl.SSLContext) -> None:
    """Go trusts every authority that it is given, even an intermediate one or one without key identifiers."""
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
