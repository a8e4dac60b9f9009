#pragma once

#include "rollout/managed/term_kernels.h"

// The scenes' physics, by the semi-implicit Euler method.
namespace troupe::managed {

// Joint 0 slides the cart and joint 1 turns the pole, a uniform rod that is upright at angle 0.
struct StepCartPole : Wide {
  float dt;
  float gravity;
  float half_length;
  float effort_limit;
  Block mass;
  Block damping;
  Block effort;
  Block position;
  Block velocity;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const SinCos angle(position[1][row]);
    float speed = velocity[0][row];
    float spin = velocity[1][row];
    const float moment = mass[1][row] * half_length;
    const float force = Clamp(effort[0][row], -effort_limit, effort_limit) -
                        damping[0][row] * speed + moment * spin * spin * angle.sin;
    const float torque = Clamp(effort[1][row], -effort_limit, effort_limit) -
                         damping[1][row] * spin + moment * gravity * angle.sin;
    // The damping is implicit, so that no amount of it adds energy.
    const float total = mass[0][row] + mass[1][row] + dt * damping[0][row];
    const float coupling = moment * angle.cos;
    const float inertia = moment * half_length * (4.0F / 3) + dt * damping[1][row];
    const float step = dt / (total * inertia - coupling * coupling);
    speed += step * (inertia * force - coupling * torque);
    spin += step * (total * torque - coupling * force);
    velocity[0][row] = speed;
    velocity[1][row] = spin;
    position[0][row] += dt * speed;
    position[1][row] += dt * spin;
  }
};

struct Vector {
  TROUPE_HOST_DEVICE static Vector At(Block block, int64_t row) {
    return {block[0][row], block[1][row], block[2][row]};
  }
  TROUPE_HOST_DEVICE void Store(Block block, int64_t row) const {
    block[0][row] = x;
    block[1][row] = y;
    block[2][row] = z;
  }
  TROUPE_HOST_DEVICE Vector operator+(Vector v) const { return {x + v.x, y + v.y, z + v.z}; }
  TROUPE_HOST_DEVICE Vector operator*(float s) const { return {x * s, y * s, z * s}; }
  TROUPE_HOST_DEVICE float Dot(Vector v) const { return x * v.x + y * v.y + z * v.z; }
  TROUPE_HOST_DEVICE Vector Cross(Vector v) const {
    return {y * v.z - z * v.y, z * v.x - x * v.z, x * v.y - y * v.x};
  }

  float x, y, z;
};

// Turns the body's frame into the world's. It is stored as x, y, z, w.
struct Quaternion {
  TROUPE_HOST_DEVICE static Quaternion At(Block block, int64_t row) {
    return {Vector::At(block, row), block[3][row]};
  }
  TROUPE_HOST_DEVICE void StoreUnit(Block block, int64_t row) const {
    const float scale = 1 / std::sqrt(axis.Dot(axis) + w * w);
    (axis * scale).Store(block, row);
    block[3][row] = w * scale;
  }
  TROUPE_HOST_DEVICE Quaternion Inverse() const { return {axis * -1, w}; }
  TROUPE_HOST_DEVICE Vector Turn(Vector v) const {
    return v + axis.Cross(axis.Cross(v) + v * w) * 2;
  }

  Vector axis;
  float w;
};

// x is forward, y left and z up. The rotors are front left, rear left, rear right and front right,
// and the first and third push the body anticlockwise.
struct StepQuadrotor : Wide {
  float dt;
  float gravity;
  float lever;  // Of a rotor, along x and along y.
  float yaw_lever;
  float max_thrust;
  float response;  // The share of the way to its command that a rotor goes in one step.
  float drag;
  Vector inertia_per_mass;
  const float* mass;
  Block command;
  Block thrust;
  Block position;
  Block attitude;
  Block velocity;  // In the world's frame.
  Block spin;      // In the body's.

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    float f[4];
    for (int i = 0; i < 4; ++i) {
      f[i] = thrust[i][row] += response * (Clamp(command[i][row], 0, max_thrust) - thrust[i][row]);
    }
    const Quaternion q = Quaternion::At(attitude, row);
    const float inverse_mass = 1 / mass[row];
    Vector v = Vector::At(velocity, row);
    const Vector force = q.Turn({0, 0, f[0] + f[1] + f[2] + f[3]}) + v * -drag;
    v = v + (force * inverse_mass + Vector{0, 0, -gravity}) * dt;

    Vector w = Vector::At(spin, row);
    const Vector j = inertia_per_mass;
    const Vector torque = {lever * (f[0] + f[1] - f[2] - f[3]), lever * (f[1] + f[2] - f[0] - f[3]),
                           yaw_lever * (f[0] - f[1] + f[2] - f[3])};
    const Vector net = torque * inverse_mass + Vector{j.x * w.x, j.y * w.y, j.z * w.z}.Cross(w);
    w = w + Vector{net.x / j.x, net.y / j.y, net.z / j.z} * dt;

    v.Store(velocity, row);
    w.Store(spin, row);
    (Vector::At(position, row) + v * dt).Store(position, row);
    Quaternion{q.axis + (w * q.w + q.axis.Cross(w)) * (dt / 2), q.w - q.axis.Dot(w) * (dt / 2)}
        .StoreUnit(attitude, row);
  }
};

struct SenseRoot : Wide {
  Block attitude;
  Block velocity;
  Block body_velocity;
  Block heading_velocity;  // In the frame that turns with the body about the vertical alone.
  Block gravity;           // As a unit vector in the body's frame.

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const Quaternion q = Quaternion::At(attitude, row);
    const Vector v = Vector::At(velocity, row);
    q.Inverse().Turn(v).Store(body_velocity, row);
    q.Inverse().Turn({0, 0, -1}).Store(gravity, row);
    const float scale = 1 / std::sqrt(q.axis.z * q.axis.z + q.w * q.w + 1e-12F);
    Quaternion{{0, 0, -q.axis.z * scale}, q.w * scale}.Turn(v).Store(heading_velocity, row);
  }
};

struct NormaliseQuaternion {
  const uint8_t* mask;
  Block attitude;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    Quaternion::At(attitude, row).StoreUnit(attitude, row);
  }
};

}  // namespace troupe::managed
