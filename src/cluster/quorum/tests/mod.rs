mod elections;
mod founding;
mod harness;
mod members;
mod rules;
mod stores;
