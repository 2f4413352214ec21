"""Say which rule would let a blocked connection through."""

from ringway._core import settings

# Below the range from which the kernel picks the ports of outgoing connections.
USUAL_PORTS = range(29500, 29600)


def span(ports: range, between: str = "-") -> str:
    return f"{ports[0]}{between}{ports[-1]}" if len(ports) > 1 else str(ports[0])


def advice(host: str, port: int, allowed: range | None = None) -> str:
    """For a connection to that port of that host. The ports allowed are by default the setting."""
    allowed = allowed or settings.ports()
    ports = allowed or USUAL_PORTS
    if allowed is None:
        first = f"Set RINGWAY_PORTS={span(ports)} on all hosts, and open those ports on {host}"
    elif port in allowed:
        first = f"Open TCP port{'s' * (len(ports) > 1)} {span(ports)} on {host}"
    else:
        ports, first = range(port, port + 1), f"Open TCP port {port} on {host}"
    dashed, coloned = span(ports), span(ports, ":")
    return (
        f"{first}, with the firewall that it has:\n"
        f"  sudo ufw allow {coloned}/tcp\n"
        f"  sudo firewall-cmd --permanent --add-port={dashed}/tcp && sudo firewall-cmd --reload\n"
        f"  sudo nft insert rule inet filter input tcp dport {dashed} accept\n"
        f"Behind NAT or in a container, set RINGWAY_ADDRESS on {host} to the address by which "
        "others reach it, or its `address` in a host file."
    )
