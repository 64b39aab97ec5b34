//! Checks the bucket bounds that the configuration gives.

use strum::VariantArray;

use crate::metrics::{Buckets, HistogramId};

const MAX_CONFIGURED_BOUNDS: usize = 256;

/// Checks configured bounds before they become settings.
pub fn check_buckets(buckets: &Buckets) -> Result<(), String> {
    for (name, bounds) in buckets {
        let known = HistogramId::VARIANTS
            .iter()
            .map(|id| id.definition().short_name());
        let nearest = known
            .min_by_key(|known| strsim::levenshtein(known, name))
            .unwrap_or_default();
        if nearest != name {
            return Err(format!(
                "`{name}` is not a histogram; the nearest name is `{nearest}`"
            ));
        }
        let valid = (1..=MAX_CONFIGURED_BOUNDS).contains(&bounds.len())
            && bounds.iter().all(|bound| bound.is_finite() && *bound > 0.0)
            && bounds.is_sorted_by(|a, b| a < b);
        if !valid {
            return Err(format!(
                "`{name}` needs 1 to {MAX_CONFIGURED_BOUNDS} finite, positive bounds in ascending order"
            ));
        }
    }
    Ok(())
}
