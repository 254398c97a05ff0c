"""The naming convention that dlt is given, by this module's name."""

from dlt.common.normalizers.naming import direct


class NamingConvention(direct.NamingConvention):
    """Leaves names as they are, `__` included, but for the case: Snowflake's users expect not to quote them."""

    def normalize_identifier(self, identifier: str) -> str:
        return str.lower(super().normalize_identifier(identifier))

    @property
    def is_case_sensitive(self) -> bool:
        return False
