//! One update with ambiguous readings.

use std::borrow::Cow;

use super::association::{Scorer, Selection, find_associations};
use super::gaussian::Gaussian;
use super::reading::{Clutter, Observer, Reading};
use crate::error::Error;
use crate::observation::Noise;
use crate::runtime::{Budget, Options};

/// The work limit of an update with no time or node limit: about a second.
const DEFAULT_WORK_LIMIT: u64 = 1_000_000_000;

/// A sensor's candidates for one reading.
pub struct Source<'a> {
    pub observer: Observer<'a>,
    /// The modes in row order.
    pub modes: Vec<f64>,
    pub log_weights: Vec<f64>,
    pub noise: &'a Noise,
    pub clutter: Clutter,
}

pub struct Update {
    /// Each source's mode and its innovation, or `None` for clutter.
    pub choice: Vec<Option<(usize, Vec<f64>)>>,
    pub log_likelihood: f64,
    pub is_optimal: bool,
}

/// Updates `state` with the jointly most likely modes of `sources`, of which there must be some.
/// If `is_exclusive`, no two sources may choose equal modes.
pub fn fuse_sources(
    state: &mut Gaussian,
    sources: &[Source],
    is_exclusive: bool,
    options: Options,
) -> Result<Update, Error> {
    let predictions: Vec<_> = sources
        .iter()
        .map(|source| source.observer.predict_readings(state, &source.modes))
        .collect();
    let scorer = &mut Scorer::default();
    let create_reading = |index: usize| {
        let Source { observer, modes, log_weights, noise, clutter } = &sources[index];
        let mut reading = Reading {
            observer,
            predictions: &predictions[index],
            modes,
            // The model has already subtracted its reading from a landmark's prediction.
            values: observer.has_landmark_modes().then_some(&[0.0; 2]),
            log_weights,
            noise: Cow::Borrowed(noise),
            log_clutter: 0.0,
            exclusion_group: is_exclusive.then_some(0),
            discount: None,
        };
        if !modes.is_empty() || matches!(clutter, Clutter::LogDensity(f64::NEG_INFINITY)) {
            reading.log_clutter = scorer.resolve_clutter(&reading, *clutter);
        }
        reading
    };
    let readings: Vec<_> = (0..sources.len()).map(create_reading).collect();
    let has_limit = options.time_limit.is_some() || options.node_limit.is_some();
    let selection = Selection {
        max_count: 1,
        max_deficit: 0.0,
        min_value: f64::NEG_INFINITY,
        work_limit: if has_limit { u64::MAX } else { DEFAULT_WORK_LIMIT },
    };
    let (mut associations, is_optimal) =
        find_associations(&readings, selection, &mut Budget::new(options))?;
    let association = associations.pop().ok_or(Error::NoAssociation)?;
    state.apply_information(&association.information);
    let choice = readings.iter().zip(association.choice);
    let choice =
        choice.map(|(reading, mode)| mode.map(|mode| (mode, reading.compute_innovation(mode))));
    Ok(Update { choice: choice.collect(), log_likelihood: association.value, is_optimal })
}
