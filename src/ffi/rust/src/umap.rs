//! UMAP, from the holomap crate, which accepts a seed and so is reproducible.

use holomap::{Holomap, Init};

use crate::guard::{Result, guard};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    struct UmapSettings {
        neighbor_count: usize,
        min_distance: f32,
        epoch_count: usize,
        seed: u64,
    }

    extern "Rust" {
        fn compute_umap(
            points: &[f32],
            dimensions: usize,
            settings: &UmapSettings,
        ) -> Result<Vec<f32>>;
    }
}

fn compute_umap(
    points: &[f32],
    dimensions: usize,
    settings: &ffi::UmapSettings,
) -> Result<Vec<f32>> {
    guard(|| {
        Ok(Holomap::builder(settings.seed)
            .n_neighbors(settings.neighbor_count)
            .min_dist(settings.min_distance)
            .n_epochs(settings.epoch_count)
            .init(Init::Random) // Spectral initialization is cubic up to 2,000 points.
            .fit_transform(points, dimensions)?)
    })
}
