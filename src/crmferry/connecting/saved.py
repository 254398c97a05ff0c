"""`profiles` and `logout`."""

import logging

from crmferry.errors import UsageError
from crmferry.options.connect import LogoutOptions, ProfilesOptions
from crmferry.profiles import store
from crmferry.profiles.choice import default_profile, overriding_variable, saved_profile
from crmferry.profiles.store import Saved
from crmferry.summaries.connect import LogoutSummary, ProfileInfo, ProfilesSummary

log = logging.getLogger(__name__)


def profile_info(name: str, saved: Saved) -> ProfileInfo:
    return ProfileInfo(
        profile=name,
        account_id=saved.account_id,
        api_url=saved.api_url,
        credential=saved.kind,
        secret_in="keyring" if saved.keyring_entry else "file",
        file=str(store.profile(name).path),
        default=name == default_profile(store.profile_names()),
    )


async def profiles(options: ProfilesOptions) -> ProfilesSummary:
    summary = ProfilesSummary(profiles=[])
    for name in store.profile_names():
        try:
            if saved := store.profile(name).read():
                summary.profiles.append(profile_info(name, saved))
        except UsageError as error:
            summary.warnings.append(str(error))
    if summary.profiles and (variable := overriding_variable()):
        summary.warnings.append(f"{variable} is set, so a profile is used only when --profile names it.")
    for warning in summary.warnings:
        log.warning("%s", warning)
    return summary


async def logout(options: LogoutOptions) -> LogoutSummary:
    if (name := saved_profile(options.profile, changes=True)) is None:
        raise UsageError("There is no profile to remove. A key in HUBSPOT_TOKEN goes when you unset that.")
    slot = store.profile(name)
    async with slot.locked():
        slot.remove()
    return LogoutSummary(profile=name)
