# adaptive bitrate streaming, chunk-level simulator. state layout follows Pensieve
import numpy as np
import gymnasium as gym
from gymnasium import spaces

VIDEO_BIT_RATE = [300, 750, 1200, 1850, 2850, 4300]  # Kbps
S_INFO = 6
S_LEN = 8
A_DIM = 6
CHUNK_LEN = 4.0  # sec
TOTAL_CHUNKS = 48
BUFFER_THRESH = 60.0
LINK_RTT = 0.08
PAYLOAD_PORTION = 0.95
REBUF_PENALTY = 4.3
SMOOTH_PENALTY = 1.0
M_IN_K = 1000.0
DEFAULT_QUALITY = 1


def gen_traces(num, rng):
    all_bw = []
    for _ in range(num):
        levels = np.sort(rng.uniform(0.3, 5.5, 4))
        s = rng.randint(4)
        bw = []
        for _ in range(rng.randint(200, 400)):
            if rng.rand() < 0.08:
                s = rng.randint(4)
            bw.append(max(0.1, rng.normal(levels[s], 0.2 * levels[s])))
        all_bw.append(bw)  # Mbps, one sample per sec
    return all_bw


class ABREnv(gym.Env):
    def __init__(self, random_seed=42):
        self.rng = np.random.RandomState(random_seed)
        self.all_bw = gen_traces(40, self.rng)
        self.video_size = {}
        vbr = self.rng.uniform(0.85, 1.15, TOTAL_CHUNKS)
        for b in range(A_DIM):
            self.video_size[b] = VIDEO_BIT_RATE[b] / M_IN_K * CHUNK_LEN * vbr  # Mbit

        self.action_space = spaces.Discrete(A_DIM)
        self.observation_space = spaces.Box(0, np.inf, (S_INFO, S_LEN), dtype=np.float32)

    def get_video_chunk(self, quality):
        size = self.video_size[quality][self.chunk]
        sent, delay = 0.0, 0.0
        while True:
            rate = self.bw[int(self.clock) % len(self.bw)] * PAYLOAD_PORTION
            duration = int(self.clock) + 1 - self.clock
            if sent + rate * duration > size:
                frac = (size - sent) / rate
                delay += frac
                self.clock += frac
                break
            sent += rate * duration
            delay += duration
            self.clock = float(int(self.clock) + 1)

        delay = (delay + LINK_RTT) * self.rng.uniform(0.9, 1.1)
        rebuf = max(delay - self.buffer, 0.0)
        self.buffer = max(self.buffer - delay, 0.0) + CHUNK_LEN
        if self.buffer > BUFFER_THRESH:
            sleep = np.ceil((self.buffer - BUFFER_THRESH) / 0.5) * 0.5
            self.buffer -= sleep
            self.clock += sleep
        self.chunk += 1

        state = np.roll(self.state, -1, axis=1)
        state[0, -1] = VIDEO_BIT_RATE[quality] / float(np.max(VIDEO_BIT_RATE))
        state[1, -1] = self.buffer / 10.0
        state[2, -1] = size / delay / 8.0
        state[3, -1] = delay / 10.0
        state[4, :A_DIM] = [
            self.video_size[b][self.chunk % TOTAL_CHUNKS] / 8.0 for b in range(A_DIM)
        ]
        state[5, -1] = (TOTAL_CHUNKS - self.chunk) / TOTAL_CHUNKS
        self.state = state
        return rebuf

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.rng = np.random.RandomState(seed)
        self.bw = self.all_bw[self.rng.randint(len(self.all_bw))]
        self.clock = float(self.rng.randint(len(self.bw)))
        self.buffer = 0.0
        self.chunk = 0
        self.last_bit_rate = DEFAULT_QUALITY
        self.state = np.zeros((S_INFO, S_LEN), dtype=np.float32)
        self.get_video_chunk(DEFAULT_QUALITY)
        return self.state, {}

    def step(self, action):
        bit_rate = int(action)
        rebuf = self.get_video_chunk(bit_rate)
        # QoE_lin
        reward = (
            VIDEO_BIT_RATE[bit_rate] / M_IN_K
            - REBUF_PENALTY * rebuf
            - SMOOTH_PENALTY
            * np.abs(VIDEO_BIT_RATE[bit_rate] - VIDEO_BIT_RATE[self.last_bit_rate])
            / M_IN_K
        )
        self.last_bit_rate = bit_rate
        end_of_video = self.chunk >= TOTAL_CHUNKS
        return (
            self.state,
            reward,
            end_of_video,
            False,
            {"bitrate": VIDEO_BIT_RATE[bit_rate], "rebuffer": rebuf},
        )


Env = ABREnv
