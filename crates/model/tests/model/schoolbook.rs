//! GPT-2 in double precision, straight from a checkpoint's tensors, sharing no code with the crate.

use crate::checkpoint::{Checkpoint, HEADS, LAYERS, WIDTH};

type Rows = Vec<Vec<f64>>;

/// Each field is indexed by site or layer, and then by position.
#[derive(Debug, Default)]
pub struct Trace {
    pub variances: Rows,
    pub queries: Vec<Rows>,
    pub scores: Vec<Rows>,
    pub hidden: Vec<Rows>,
}

pub struct Pass<'a> {
    checkpoint: &'a Checkpoint,
    pub trace: Trace,
    /// For each layer and position: query, key and value, end to end.
    pub packed: Vec<Rows>,
    pub logits: Rows,
}

impl<'a> Pass<'a> {
    pub fn run(checkpoint: &'a Checkpoint, ids: &[u32]) -> Self {
        let mut pass = Self { checkpoint, trace: Trace::default(), packed: Vec::new(), logits: Vec::new() };
        let tokens = pass.tensor("wte.weight");
        let mut x: Rows = ids.iter().map(|&id| tokens[id as usize].clone()).collect();
        add(&mut x, &pass.tensor("wpe.weight"));
        for layer in 0..LAYERS {
            let normed = pass.norm(&x, &format!("h.{layer}.ln_1"));
            let mixed = pass.attend(layer, pass.linear(&normed, &format!("h.{layer}.attn.c_attn")));
            add(&mut x, &pass.linear(&mixed, &format!("h.{layer}.attn.c_proj")));
            let normed = pass.norm(&x, &format!("h.{layer}.ln_2"));
            let mut hidden = pass.linear(&normed, &format!("h.{layer}.mlp.c_fc"));
            pass.trace.hidden.push(hidden.clone());
            let gelu = if checkpoint.config["activation_function"] == "gelu" { gelu } else { gelu_tanh };
            hidden.iter_mut().flatten().for_each(|x| *x = gelu(*x));
            add(&mut x, &pass.linear(&hidden, &format!("h.{layer}.mlp.c_proj")));
        }
        let untied = checkpoint.config["tie_word_embeddings"] == false;
        let head = if untied { pass.tensor("lm_head.weight") } else { tokens };
        let normed = pass.norm(&x, "ln_f");
        pass.logits = normed.iter().map(|x| head.iter().map(|row| dot(x, row)).collect()).collect();
        pass
    }

    fn tensor(&self, name: &str) -> Rows {
        let tensor = &self.checkpoint.tensors[name];
        tensor.values.chunks(*tensor.shape.last().unwrap()).map(widen).collect()
    }

    fn linear(&self, x: &Rows, name: &str) -> Rows {
        let (weight, bias) = (self.tensor(&format!("{name}.weight")), self.tensor(&format!("{name}.bias")));
        let output =
            |x: &[f64], j: usize| bias[0][j] + (0..x.len()).map(|i| x[i] * weight[i][j]).sum::<f64>();
        x.iter().map(|x| (0..bias[0].len()).map(|j| output(x, j)).collect()).collect()
    }

    fn norm(&mut self, x: &Rows, name: &str) -> Rows {
        let (gain, bias) = (self.tensor(&format!("{name}.weight")), self.tensor(&format!("{name}.bias")));
        let epsilon = self.checkpoint.config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5);
        let normalise = |x: &Vec<f64>| {
            let mean = x.iter().sum::<f64>() / WIDTH as f64;
            let variance = dot(x, x) / WIDTH as f64 - mean * mean;
            let channel = |i: usize| (x[i] - mean) / (variance + epsilon).sqrt() * gain[0][i] + bias[0][i];
            (variance, (0..WIDTH).map(channel).collect::<Vec<_>>())
        };
        let (variances, normed) = x.iter().map(normalise).unzip();
        self.trace.variances.push(variances);
        normed
    }

    fn attend(&mut self, layer: usize, packed: Rows) -> Rows {
        let (config, size) = (&self.checkpoint.config, WIDTH / HEADS);
        let mut scale = if config["scale_attn_weights"] == false { 1.0 } else { (size as f64).powf(-0.5) };
        if config["scale_attn_by_inverse_layer_idx"] == true {
            scale /= (layer + 1) as f64;
        }
        let queries: Rows = packed.iter().map(|p| p[..WIDTH].iter().map(|q| q * scale).collect()).collect();
        let (mut mixed, mut all_scores) = (Rows::new(), vec![Vec::new(); packed.len()]);
        for (position, query) in queries.iter().enumerate() {
            let (past, mut mix) = (&packed[..=position], Vec::new());
            for head in (0..WIDTH).step_by(size) {
                let scores: Vec<_> =
                    past.iter().map(|p| dot(&query[head..][..size], &p[WIDTH + head..])).collect();
                let total: f64 = scores.iter().map(|score| score.exp()).sum();
                for channel in (2 * WIDTH + head..).take(size) {
                    mix.push(past.iter().zip(&scores).map(|(p, s)| p[channel] * s.exp() / total).sum());
                }
                all_scores[position].extend(scores);
            }
            mixed.push(mix);
        }
        self.trace.queries.push(queries);
        self.trace.scores.push(all_scores);
        self.packed.push(packed);
        mixed
    }
}

pub fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt()))
}

pub fn gelu_tanh(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

pub fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut Rows, change: &Rows) {
    x.iter_mut().flatten().zip(change.iter().flatten()).for_each(|(x, change)| *x += change);
}
