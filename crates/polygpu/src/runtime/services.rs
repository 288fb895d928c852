//! What higher layers keep for each context, such as the threads of large copies.

use std::any::Any;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// State that is made on first use, and dropped with the context. It must not hold the context.
pub(crate) trait Service: Any + Send + Sync {
    /// Gives back what it can make again, for [`Context::trim`](super::Context::trim).
    fn trim(&self) {}
}

/// At most one service of each type.
#[derive(Default)]
pub(crate) struct Services(Mutex<Vec<Arc<dyn Service>>>);

impl Services {
    pub fn get<S: Service + Default>(&self) -> Arc<S> {
        let mut services = lock(&self.0);
        let mut known = services.iter().map(|it| it.clone() as Arc<dyn Any + Send + Sync>);
        known.find_map(|it| it.downcast().ok()).unwrap_or_else(|| {
            let new = Arc::new(S::default());
            services.push(new.clone());
            new
        })
    }

    pub fn trim(&self) {
        let services = lock(&self.0).clone();
        services.iter().for_each(|service| service.trim());
    }
}
