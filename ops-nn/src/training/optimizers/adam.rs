//! Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019).

use autograd::Module;
use tensor_core::cuda::{self, Program};
use tensor_core::{Float, Result, ensure};

use super::descent::Descent;
use super::first_order::first_order;
use super::optimizer::ensure_amount;
use super::rule::{Job, Rule, Settings, texts, with_decay};

cuda::program! {
    static ADAM: cuda::FLOATS = texts(include_str!("adam.cu"));
}

/// p ← p − rate·m̂/(√v̂ + ε), where m̂ and v̂ are unbiased moving averages of the gradient and its square.
///
/// Weight decay, which is 0 by default, is added to the gradient.
#[derive(Debug)]
#[must_use]
pub struct Adam {
    rule: AdamRule,
    descent: Descent,
}

/// [`Adam`] whose weight decay, 0.01 by default, shrinks the params directly: p ← p(1 − rate·decay).
#[derive(Debug)]
#[must_use]
pub struct AdamW {
    rule: AdamRule,
    descent: Descent,
}

macro_rules! adam {
    ($optimizer:ident, $name:literal, is_decoupled: $is_decoupled:literal, weight_decay: $weight_decay:literal) => {
        first_order!($optimizer, $name);

        impl $optimizer {
            /// Trains the params of `module`, which may be a tuple of modules.
            pub fn new(module: impl Module, rate: f64) -> Self {
                let rule = AdamRule { betas: [0.9, 0.999], epsilon: 1e-8, is_decoupled: $is_decoupled };
                Self { descent: Descent::new(&module, &rule, rate), rule }.weight_decay($weight_decay)
            }

            /// Sets how much of the two averages each step keeps. The defaults are 0.9 and 0.999.
            pub fn betas(mut self, first: f64, second: f64) -> Self {
                self.rule.betas = [first, second];
                self
            }

            /// Sets ε. The default is 10⁻⁸.
            pub fn epsilon(mut self, epsilon: f64) -> Self {
                self.rule.epsilon = epsilon;
                self
            }
        }
    };
}

adam!(Adam, "adam", is_decoupled: false, weight_decay: 0.0);
adam!(AdamW, "adamw", is_decoupled: true, weight_decay: 0.01);

#[derive(Debug)]
struct AdamRule {
    betas: [f64; 2],
    epsilon: f64,
    is_decoupled: bool,
}

impl Rule for AdamRule {
    type Coefficients = [f64; 9];

    fn moments(&self) -> &'static [&'static str] {
        &["mean", "mean_square"]
    }

    fn options(&self) -> Vec<(&'static str, f64)> {
        vec![("betas_0", self.betas[0]), ("betas_1", self.betas[1]), ("epsilon", self.epsilon)]
    }

    fn validate(&self) -> Result<()> {
        let betas = self.betas;
        ensure!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            Argument,
            "the betas must be at least 0 and below 1, got {betas:?}"
        );
        ensure_amount("epsilon", self.epsilon)
    }

    fn coefficients(&self, Settings { rate, weight_decay, step }: Settings) -> [f64; 9] {
        let (shrink, decay) = if self.is_decoupled { (1.0 - rate * weight_decay, 0.0) } else { (1.0, weight_decay) };
        let [mean_weight, square_weight] = self.betas.map(|beta| 1.0 - libm::pow(beta, step as f64));
        let ([first, second], unbias) = (self.betas, square_weight.sqrt().recip());
        [first, second, 1.0 - first, 1.0 - second, shrink, decay, rate / mean_weight, unbias, self.epsilon]
    }

    fn program(&self) -> &'static Program {
        &ADAM
    }

    #[inline(always)]
    fn update<T: Float>(&self, Job { settings, values, gradient, moments: [means, squares] }: Job<T>) {
        let [keep_mean, keep_square, take_mean, take_square, shrink, decay, rate, unbias, epsilon] =
            self.coefficients(settings).map(T::from_f64);
        for (((value, &gradient), mean), square) in values.iter_mut().zip(gradient).zip(means).zip(squares) {
            let gradient = with_decay(gradient, decay, *value);
            *mean = keep_mean * *mean + take_mean * gradient;
            *square = keep_square * *square + take_square * gradient * gradient;
            *value = shrink * *value - rate * *mean / (square.sqrt() * unbias + epsilon);
        }
    }
}
