//! What a pass makes of its final state: a token, the logits of all tokens, or those of a classifier's labels.

use hushloop_graph::{Graph, Product, StageKind, Value};
use hushloop_model::{Config, Linear, Matrix, Model};

use super::argmax::Argmax;
use super::norm::Norm;
use super::packing::PackingLayout;
use super::weights::InputProjection;
use crate::{Calibration, CircuitError};

pub(crate) enum Head {
    Language(Box<Argmax>),
    Classifier(InputProjection),
}

impl Head {
    pub fn new(
        config: &Config,
        model: Option<&Model>,
        calibration: &Calibration,
        norm: &Norm,
    ) -> Result<Self, CircuitError> {
        let Some(classifier) = &config.classifier else {
            return Argmax::new(config, model, calibration, norm).map(Box::new).map(Self::Language);
        };
        // A product with fewer outputs than channels would only sum more rotations.
        let columns = classifier.labels.len().max(config.hidden_size);
        let padded = model.and_then(Model::classifier_head).map(|head| {
            let mut weight = Matrix::zeros(config.hidden_size, columns);
            for (label, row) in head.data.chunks(config.hidden_size).enumerate() {
                row.iter().enumerate().for_each(|(channel, &x)| weight.row_mut(channel)[label] = x);
            }
            Linear { weight, bias: vec![0.0; columns] }
        });
        let learnt = model.map(Model::final_norm);
        Ok(Self::Classifier(InputProjection::new(norm, columns, padded.zip(learnt.as_ref()), 1.0, 0.0)))
    }

    /// The pieces of `product`, for the final state `x` times its norm's `factor`. A classifier has only its logits.
    pub fn apply(
        &self,
        g: &mut Graph,
        product: Product,
        packing: PackingLayout,
        x: Value,
        factor: Option<Value>,
    ) -> Vec<Value> {
        g.enter(StageKind::Logits.outside_layers());
        match self {
            Self::Language(argmax) if product == Product::Logits => argmax.logits(g, packing, x, factor),
            Self::Language(argmax) => argmax.apply(g, packing, x, factor),
            Self::Classifier(head) => head.apply_once(g, packing, x, factor),
        }
    }
}
