//! One pass over one Cluster: observe, plan, execute, and again until no step is left.
//!
//! The controller, the dry run and the plan's tests run this loop, each in its own [`Environment`].

use super::{
    core::{Feedback, Memory, Observed, Settings, Step},
    decide::{self, Plan},
};
use crate::model::Time;

/// Far more than a Cluster needs. At this limit the pass ends so that other Clusters get a worker,
/// and the throttle slows down the writes that keep being undone.
const MAX_ROUNDS: usize = 24;

pub trait Environment {
    /// Calls `decide` with the present state. `None` abandons the pass.
    fn observe(
        &mut self,
        decide: impl FnOnce(&Settings, &Observed, &mut Memory, Time) -> Plan,
    ) -> Option<Plan>;

    /// Takes the steps of the last plan. Returns once each request has its answer.
    async fn execute(&mut self, steps: Vec<Step>);
}

pub enum End {
    /// With the plan that had no step.
    Settled(Box<Plan>),
    /// Steps kept coming.
    Unsettled,
    Abandoned,
}

pub async fn run(environment: &mut impl Environment) -> End {
    for round in 1..=MAX_ROUNDS {
        let plan = environment.observe(|settings, seen, memory, now| {
            if round == 1 {
                memory.apply(Feedback::PassBegan, now);
            }
            let plan = decide::plan(decide::planner(settings, seen, memory, now));
            memory.apply(Feedback::Planned(seen, &plan.retained), now);
            for step in &plan.steps {
                memory.apply(Feedback::Started(step), now);
            }

            plan
        });
        match plan {
            None => return End::Abandoned,
            Some(plan) if plan.steps.is_empty() => return End::Settled(Box::new(plan)),
            Some(plan) => environment.execute(plan.steps).await,
        }
    }
    End::Unsettled
}
