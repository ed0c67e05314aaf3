-- Figures that are not ratios over tasks. A benchmark that has some brings its own file of this name.
-- Grain: as linear_values
from linear_values limit 0
