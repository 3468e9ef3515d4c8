// RLtools' PPO on its Pendulum, with the settings of workloads/rltools_pendulum.yaml.
// Arguments: the updates, then the seeds, which train one after another.
// The last line is JSON: each seed's seconds of training, and its mean return after that.

#include <rl_tools/operations/cpu_mux.h>
// Adam's operations must be declared before the layers that call them.
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
// Without this, dense layers use plain loops in place of the BLAS.
#include <rl_tools/nn/operations_cpu_mux.h>

#include <rl_tools/rl/environments/pendulum/operations_generic.h>

#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
#include <rl_tools/rl/utils/evaluation/operations_generic.h>

#include <chrono>
#include <iostream>
#include <sstream>
#include <string>

namespace rlt = rl_tools;
namespace devices = rlt::devices;
namespace ppo = rlt::rl::algorithms::ppo;
namespace envs = rlt::rl::environments;
namespace evaluation = rlt::rl::utils::evaluation;

// Its xorshift generator, which is cheaper than its default, the Mersenne Twister.
using Xorshift = devices::random::Generic<devices::math::CPU>;
using Device = devices::DEVICE_FACTORY<
    devices::cpu::Specification<devices::math::CPU, Xorshift, devices::logging::CPU>>;
using Index = Device::index_t;
using Floats = rlt::numeric_types::Policy<float>;
using Pendulum = envs::Pendulum<envs::pendulum::Specification<float, Index>>;

constexpr Index EPISODES = 100;

// What is not named is RLtools' default, as in its example.
struct Settings : ppo::loop::core::DefaultParameters<Floats, Index, Pendulum> {
    static constexpr Index N_ENVIRONMENTS = 4;
    static constexpr Index ON_POLICY_RUNNER_STEPS_PER_ENV = 1024;
    static constexpr Index BATCH_SIZE = 256;
    static constexpr Index EPISODE_STEP_LIMIT = Pendulum::EPISODE_STEP_LIMIT;
    static constexpr bool NORMALIZE_OBSERVATIONS = true;

    struct PPO_PARAMETERS : ppo::DefaultParameters<Floats, Index, BATCH_SIZE> {
        static constexpr Index N_EPOCHS = 2;
        static constexpr float GAMMA = 0.9;
        static constexpr float INITIAL_ACTION_STD = 2;
        static constexpr float ACTION_ENTROPY_COEFFICIENT = 0;
    };
};

using Config = ppo::loop::core::Config<Floats, Index, Xorshift::ENGINE<>, Pendulum, Settings>;
using Training = Config::State<Config>;

double seconds_to_train(Device& device, Training& training, int updates) {
    auto started = std::chrono::steady_clock::now();
    for (int update = 0; update < updates; update++) rlt::step(device, training);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

// With no exploring, from random starts.
float mean_return(Device& device, Training& training) {
    using Episodes =
        evaluation::Specification<Floats, Index, Pendulum, EPISODES, Pendulum::EPISODE_STEP_LIMIT>;
    evaluation::Result<Episodes> result;
    envs::DummyUI ui;
    rlt::evaluate(device, training.envs[0], ui, training.ppo.actor, result, training.rng,
                  rlt::Mode<rlt::mode::Evaluation<>>{});
    return result.returns_mean;
}

int main(int count, char** arguments) {
    Device device;
    std::ostringstream seeds;
    for (int i = 2; i < count; i++) {
        Training training;
        rlt::malloc(device, training);
        rlt::init(device, training, std::stoi(arguments[i]));
        double seconds = seconds_to_train(device, training, std::stoi(arguments[1]));
        seeds << (i > 2 ? ", " : "") << "{\"seconds\": " << seconds
              << ", \"return\": " << mean_return(device, training) << "}";
        rlt::free(device, training);
    }
    std::cout << "\n[" << seeds.str() << "]\n";
}
