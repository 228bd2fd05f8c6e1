"""Updates the artifact locations in a database store after LSR_HOME has been moved or mounted at another path.

MLflow stores absolute locations and has no API to change them, so this module writes to its tables.
"""

from pathlib import Path

import sqlalchemy

_SELECT_RUNS = sqlalchemy.text("SELECT run_uuid, artifact_uri FROM runs WHERE experiment_id = :experiment")
_UPDATE_EXPERIMENT = sqlalchemy.text(
    "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :experiment"
)
_UPDATE_RUN = sqlalchemy.text("UPDATE runs SET artifact_uri = :new WHERE run_uuid = :run")
_UPDATE_VERSIONS = sqlalchemy.text(
    "UPDATE model_versions SET source = REPLACE(source, :old, :new), "
    "storage_location = REPLACE(storage_location, :old, :new) WHERE run_id = :run"
)


def relocate_artifacts(database_uri: str, experiment_id: str, root: Path) -> None:
    """Sets the artifact root of the experiment, and of each run and model version whose files are under `root`."""
    engine = sqlalchemy.create_engine(database_uri, poolclass=sqlalchemy.NullPool)
    experiment = int(experiment_id)
    with engine.begin() as connection:
        connection.execute(_UPDATE_EXPERIMENT, {"new": root.as_uri(), "experiment": experiment})
        for run_id, old_uri in connection.execute(_SELECT_RUNS, {"experiment": experiment}).all():
            new_uri = (root / run_id / "artifacts").as_uri()
            if old_uri != new_uri and (root / run_id).is_dir():
                connection.execute(_UPDATE_RUN, {"new": new_uri, "run": run_id})
                connection.execute(_UPDATE_VERSIONS, {"old": old_uri, "new": new_uri, "run": run_id})
