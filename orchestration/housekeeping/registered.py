"""Where the registry's models lie and come from."""

from lmkiln.orchestration.registry.client import Registry
from lmkiln.orchestration.registry.pending import pending_models
from lmkiln.orchestration.registry.versions import ENTRY_TAG


class Registered(Registry):
    def addresses(self) -> list[str]:
        """For every version, whoever registered it and under whatever name, and for those that wait to be."""
        found = list(pending_models(self.store).values())
        if not self._exists:
            return found
        with self._asking() as client:
            versions = list(page := client.search_model_versions())
            while page.token:
                versions += (page := client.search_model_versions(page_token=page.token))
        for version in versions:
            source = (version.source or "").replace("runs:/", "mlflow-artifacts/")
            found += [f"models:/{version.name}/{version.version}"]
            found += [source, f"mlflow-artifacts/{version.run_id}", version.tags.get(ENTRY_TAG, "")]
        return found
