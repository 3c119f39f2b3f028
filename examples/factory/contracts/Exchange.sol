// SPDX-License-Identifier: MIT
pragma solidity ^0.8.20;

/// For the demo: a factory and pairs with Uniswap V2's events. They keep books and move no tokens.
contract Factory {
    event PairCreated(address indexed token0, address indexed token1, address pair, uint256 count);

    Pair[] public pairs;

    /// The pair logs its first reserves before the factory announces it.
    function createPair(address token0, address token1, uint112 reserve0, uint112 reserve1) external {
        Pair pair = new Pair(reserve0, reserve1);
        pairs.push(pair);
        emit PairCreated(token0, token1, address(pair), pairs.length);
    }

    function sell(uint256 pair, uint112 amount0) external {
        pairs[pair].sell(amount0, msg.sender);
    }
}

contract Pair {
    event Sync(uint112 reserve0, uint112 reserve1);
    event Swap(address indexed sender, uint256 amount0In, uint256 amount1In, uint256 amount0Out, uint256 amount1Out, address indexed to);

    uint112 public reserve0;
    uint112 public reserve1;

    constructor(uint112 first, uint112 second) {
        (reserve0, reserve1) = (first, second);
        emit Sync(first, second);
    }

    function sell(uint112 amount0, address to) external {
        uint112 amount1 = uint112(uint256(reserve1) * amount0 / (reserve0 + amount0));
        reserve0 += amount0;
        reserve1 -= amount1;
        emit Sync(reserve0, reserve1);
        emit Swap(msg.sender, amount0, 0, 0, amount1, to);
    }
}
