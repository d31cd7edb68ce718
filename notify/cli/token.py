"""`notify token`: minting credentials for the HTTP API."""

from pathlib import Path
from typing import Any

import click

from notify.cli.common import config_option, json_option, load_setup, operator, print_json
from notify.cli.messages import duration

ROLES = click.Choice(["sender", "viewer", "operator", "superadmin"])


@click.command()
@config_option
@click.option("--role", "roles", type=ROLES, multiple=True, help="Mint a JWT with this role.")
@click.option("--tenant", help="The JWT's tenant. A superadmin needs none.")
@click.option(
    "--private-key",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="NOTIFY_JWT_PRIVATE_KEY",
    help="The PEM key whose public half is the service's --jwt_public_key.",
)
@click.option("--subject", help="The bearer's name in the audit table.  [default: yours]")
@click.option("--expires-in", default="1h", show_default=True, callback=duration)
@json_option
def token(
    config: Path,
    roles: tuple[str, ...],
    tenant: str | None,
    private_key: Path | None,
    subject: str | None,
    expires_in: float,
    as_json: bool,
) -> None:
    """Print a new API key or, with --role, a JWT."""
    import secrets

    if not roles and not private_key:
        minted = f"nk_{secrets.token_urlsafe(32)}"
        click.echo(f"It works once it is in tenants.{tenant or 'NAME'}.api_keys.", err=True)
    elif not roles or not private_key:
        raise click.UsageError("A JWT needs both --role and --private-key.")
    elif not tenant and "superadmin" not in roles:
        raise click.UsageError("Name the tenant with --tenant.")
    else:
        claims = {"sub": subject or operator(), "tenant": tenant, "roles": roles}
        minted = _jwt(config, private_key, claims, expires_in)
    print_json({"token": minted}) if as_json else click.echo(minted)


def _jwt(config: Path, private_key: Path, claims: dict[str, Any], seconds: float) -> str:
    from datetime import timedelta

    from notify.auth.tokens import mint

    # The private key may well be kept where the configuration is not.
    if config.exists():
        settings = load_setup(config).config
        if claims["tenant"] not in (None, *settings.tenants, *settings.tenant_ids):
            raise click.BadParameter("is not in the configuration", param_hint="--tenant")
        claims |= {"aud": settings.http.jwt.audience, "iss": settings.http.jwt.issuer}
    return mint(private_key, claims, timedelta(seconds=seconds))
