"""The labeller of a pyramid, which buffers each tile of a survey with its neighbors."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deep_gcns_tf.datasets.clouds.scene_settings import SceneSettings
from deep_gcns_tf.datasets.clouds.scene_splits import make_random_crops
from deep_gcns_tf.datasets.digests import compute_digest
from deep_gcns_tf.inference.cloud_labeller import CloudLabeller
from deep_gcns_tf.inference.cropping import CroppedCloud
from deep_gcns_tf.inference.labeller import EVERY_POINT
from deep_gcns_tf.inference.model_digest import compute_package_digest
from deep_gcns_tf.inference.ood.input_statistics import InputProbe
from deep_gcns_tf.inference.pipeline import Result
from deep_gcns_tf.inference.prepared_cloud import PreparedCloud
from deep_gcns_tf.inference.survey import Survey
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.registry import FORMATS

LARGE_POINT_COUNT = 10**6  # Preparing such a cloud takes long enough to hide a compilation.


class SceneLabeller(CloudLabeller):
    """Predicts on overlapping crops instead of blocks. A test always scores every point."""

    prepared_class = CroppedCloud
    probe_class = InputProbe
    main_test = EVERY_POINT
    survey: Survey | None = None
    _is_compiled = False

    def index_inputs(self, sources: Sequence[Path]) -> None:
        super().index_inputs(sources)
        paths, self.survey = [path for path in sources if path.suffix.lower() in FORMATS], None
        if len(paths) > 1 and self.is_outdoors:
            settings = self.source.make_cache_key(None), self._training_units, self.columns
            self.survey = Survey(paths, self._read_tile, (compute_package_digest(), settings))

    def prepare_checked_inputs(self, cloud: Cloud) -> PreparedCloud:
        with ThreadPoolExecutor(1) as executor:
            if len(cloud) >= LARGE_POINT_COUNT and not self._is_compiled:
                executor.submit(self.run.predict, make_random_crops(self.source, [0]).inputs)
                self._is_compiled = True
            return super().prepare_checked_inputs(cloud)

    def _read_tile(self, source: Path) -> tuple[Cloud, SceneSettings]:
        cloud = self._read_cloud(source)
        return cloud, self._adapt_units(cloud)

    def digest_dependencies(self, source: Path) -> str | None:
        digest = super().digest_dependencies(source)
        neighbors = self.survey.list_neighbors(source) if self.survey else []
        return digest and compute_digest(digest, *(border.digest for border in neighbors))

    def predict_file(self, source: Path, data: Cloud) -> tuple[PreparedCloud, Result]:
        buffered = self.survey.add_buffer(source, data, self.source) if self.survey else data
        prepared, result = super().predict_file(source, buffered)
        return prepared, result.truncate_rows(len(data))
